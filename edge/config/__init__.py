"""The configuration file, the settings changed on the web page, and the layout of the data directory."""
