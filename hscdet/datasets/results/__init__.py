"""Result files: detections in JSON lines, COCO, VOC and Ultralytics formats."""
