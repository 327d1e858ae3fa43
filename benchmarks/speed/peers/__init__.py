"""The programs that riskstream is compared with. Each runs as a process of its own."""
