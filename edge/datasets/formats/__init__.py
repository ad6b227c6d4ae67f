"""One reader for each label file format. `dispatch` selects the reader for each file of a dataset."""
