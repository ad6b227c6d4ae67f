"""Following lesions across photos: associating detections with tracks, and deciding when a track is established."""
