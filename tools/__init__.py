"""The `knnmt` and `kvstore` commands. Heavy imports wait until a command runs."""
