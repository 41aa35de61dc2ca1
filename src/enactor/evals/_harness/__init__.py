"""Running a suite's trials. Start at `schedule`."""
