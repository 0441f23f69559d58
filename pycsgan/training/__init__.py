"""Training. `default`, `paper` and `onenet` are the methods, and the rest is what they share."""
