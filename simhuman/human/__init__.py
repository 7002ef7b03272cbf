"""The human's two jobs: a persona answers questions, and a policy decides on approvals."""
