package state

import "testing"

func TestCleanHidesSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://u:hunter2@db/x":                  "postgres://***@db/x",
		`Get "https://u:hun/t@er2@api:6443/version"`: `Get "https://***@api:6443/version"`,
		"https://hunter2@git/x and redis://:pw@a":    "https://***@git/x and redis://***@a",
		"/hook?a=1&access_token=hunter2&b=2":         "/hook?a=1&access_token=***&b=2",
		"host=db password=hunter2 user=u":            "host=db password=*** user=u",
		"PGPASSWORD='hunter 2' psql":                 "PGPASSWORD=*** psql",
		"dial root:hunter2@tcp(db:3306)/x":           "dial ***@tcp(db:3306)/x",
		"Server=db;Password=hunter2;":                "Server=db;Password=***;",
		"yaml: unknown anchor 'hunter2' referenced":  "yaml: a value that begins with * names no anchor, so put it in quotes",
		"oncall@bastion asked https://api:6443 a=b":  "oncall@bastion asked https://api:6443 a=b",
	} {
		if got := Sanitize(text); got != want || Sanitize(got) != got {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
