"""The daemon behind `edge watch`: it finds new photos, scans each exactly once, and maintains the station."""
