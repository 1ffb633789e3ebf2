"""Labelled cohorts: their labels and layouts."""
