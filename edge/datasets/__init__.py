"""Loading labelled photos in YOLO, Pascal VOC, COCO or LabelMe format, or from one directory per class.

Ambiguous input raises `UserError`; no label is guessed. Start at `loader.load_dataset`.
"""
