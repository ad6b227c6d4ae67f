"""The Flask application that `edge serve` runs: the station's web page, designed for a phone."""
