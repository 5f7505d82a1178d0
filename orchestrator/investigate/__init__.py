"""Each question that firstbad answers is a planner here, and one driver runs them all."""
