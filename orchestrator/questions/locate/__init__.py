"""The ways of locating a cause: along releases, among packages, in a build, and through commits."""
