// Lets the host's functions go without bodies when an editor checks this package for another platform.
