"""A result's folder, export and conversion."""
