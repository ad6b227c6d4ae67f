"""Translation of the strings that growers read, and the tool that maintains the catalogs."""
