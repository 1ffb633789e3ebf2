"""The DICOM node: receive studies, outline each once, and send the contours on."""
