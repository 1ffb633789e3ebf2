"""From files to patients, series and sequences."""
