"""What a workflow adds to a campaign: dependencies, files on nodes, and a policy that places tasks."""
