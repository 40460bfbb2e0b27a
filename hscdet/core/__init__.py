"""The types that every layer uses: errors, boxes, detections and image arrays."""
