"""Surveys: photos from a walk through fields, grouped by field and date into incidence and severity."""
