"""Time a manifest's candidates, and record the winners in its tuning file."""
