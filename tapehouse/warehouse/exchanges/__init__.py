"""One module an exchange, behind `base.Exchange`."""
