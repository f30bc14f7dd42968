"""What every report shares: its page, and claims with their verdicts."""
