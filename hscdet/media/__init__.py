"""Image and video decoding, live streams and the video writer."""
