"""The `pointpillars` command: one thin file per verb."""
