"""What each page says. The API returns the same, as JSON."""
