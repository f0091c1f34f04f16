"""What operators ask of a deployment: check, status, explain, verify, rescore, replay."""
