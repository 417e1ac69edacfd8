"""`keyserver`: releases one owner's secrets to the enclaves that prove to be the expected ones."""
