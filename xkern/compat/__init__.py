"""xkern's operators under the signatures of other libraries, none of which is imported: `cv2` and `onnx`."""
