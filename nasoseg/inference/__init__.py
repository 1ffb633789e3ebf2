"""From a case to a segmentation."""
