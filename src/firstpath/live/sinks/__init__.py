"""Where fixes and recorded ranges go. No sink ever makes the tracker wait."""
