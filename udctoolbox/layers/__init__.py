"""Network pieces that restorers and learned degradations share."""
