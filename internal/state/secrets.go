package state

import (
	"regexp"
	"strings"
)

var (
	// A password may hold a slash or an at sign that nobody escaped.
	urlLogin = regexp.MustCompile(`://(?:[^\s/@:"]*:[^\s"]*|[^\s/@"]+)@`)
	// secretParameter is part of a query or of a connection string.
	secretParameter = regexp.MustCompile(`(?i)([?&;][\w.-]*(?:token|pass|password|passwd|pwd|secret|key|signature|sig|credential|auth)=)[^\s&;"` + "`" + `]+`)
	// passwordSetting is from a PostgreSQL connection string, a variable or a flag.
	passwordSetting = regexp.MustCompile(`(?i)(passw(?:or)?d=)(?:'[^']*'|[^\s&;"` + "`" + `]+)`)
	mysqlLogin      = regexp.MustCompile(`[\w.-]+:\S*@(tcp|unix)\(`)
	// A password that begins with * is an alias to YAML, whose parser repeats it.
	unknownAnchor = regexp.MustCompile(`unknown anchor '.*' referenced`)
)

// HideSecrets masks the passwords and tokens that URLs, connection strings and YAML errors carry.
func HideSecrets(text string) string {
	if strings.Contains(text, "://") {
		text = urlLogin.ReplaceAllString(text, "://***@")
	}
	if strings.Contains(text, "=") {
		text = secretParameter.ReplaceAllString(text, "${1}***")
		text = passwordSetting.ReplaceAllString(text, "${1}***")
	}
	if strings.Contains(text, "@") {
		text = mysqlLogin.ReplaceAllString(text, "***@${1}(")
	}
	if strings.Contains(text, "unknown anchor '") {
		text = unknownAnchor.ReplaceAllString(text, "a value that begins with * names no anchor, so put it in quotes")
	}
	return text
}
