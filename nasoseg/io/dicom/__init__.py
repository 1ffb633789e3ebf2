"""DICOM images, structure sets, segmentations and registrations."""
