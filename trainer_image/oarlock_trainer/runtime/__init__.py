"""What a rank has around it: its device, its cores, its peers and its agent."""
