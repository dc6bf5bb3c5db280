package topology

// Links sorts names into the sets that chains of joins make.
type Links map[string]string

func (l Links) root(name string) string {
	for l[name] != "" {
		name = l[name]
	}
	return name
}

// Join puts two names, and all that are joined to either, into one set.
func (l Links) Join(a, b string) {
	if a, b = l.root(a), l.root(b); a != b {
		l[a] = b
	}
}

// Split groups servers by the set that each one's name is in, keeping their order.
func (l Links) Split(servers []*Member, nameOf func(*Member) string) [][]*Member {
	var groups [][]*Member
	index := map[string]int{}
	for _, server := range servers {
		root := l.root(nameOf(server))
		if _, seen := index[root]; !seen {
			index[root] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[root]] = append(groups[index[root]], server)
	}
	return groups
}

// Groups splits the cluster-mode servers into sets linked by node id, keeping their order.
func Groups(servers []*Member) [][]*Member {
	links := Links{}
	for _, server := range servers {
		for _, peer := range server.View {
			links.Join(server.ID, peer.ID)
		}
	}
	return links.Split(Filter(servers, func(m *Member) bool { return m.ID != "" }), func(m *Member) string { return m.ID })
}
