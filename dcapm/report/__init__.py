"""What a person reads and looks at: summaries, sheets and pages."""
