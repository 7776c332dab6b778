"""What makes an outside pass short: the builder, the rule form and the queries of `lazyhlo.extend`."""
