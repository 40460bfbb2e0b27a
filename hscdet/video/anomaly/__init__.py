"""Models of the normal activity in one scene, and anomaly scores against them."""
