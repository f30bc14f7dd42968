"""The replication of Bumbacher & Ming's claims."""
