"""The Settings tab, whose pages also serve as the steps of onboarding."""
