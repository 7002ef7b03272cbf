"""What is the same for each framework whose run ends at a pause, and is resumed by the application's own loop."""
