"""The admin's tools: `configure` says what a site must add, and `doctor` checks that it has."""
