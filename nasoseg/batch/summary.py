from nasoseg.outputs.summary import check_summary_replaceable, write_summary

__all__ = ["check_summary_replaceable", "write_summary"]
