package roles

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	reasonDirect  = "checkRole"
	reasonAgent   = "roleProbe"
	reasonKubelet = "Unhealthy"
	maxMessage    = 32 << 10
)

var probePaths = []string{"spec.containers{kb-role-probe}", "spec.containers{kb-checkrole}", "spec.containers{sqlchannel}", "spec.containers{lorry}"}

// report is one pod's role, as some probe gave it.
type report struct {
	pod string
	// uid is empty where a snapshot names a pod without it.
	uid           types.UID
	versionedRole versionedRole
}

func isRoleEvent(event *corev1.Event) bool {
	path := event.InvolvedObject.FieldPath
	switch {
	case event.InvolvedObject.Kind != "Pod" || event.InvolvedObject.Namespace != event.Namespace:
		return false
	case event.Reason == reasonAgent:
		return event.ReportingController == "kbagent" && path == "spec.containers{kbagent}"
	}
	return event.Reason == reasonDirect || event.Reason == reasonKubelet && slices.Contains(probePaths, path)
}

// timeOf falls back on coarser clocks, since the kubelet sets no eventTime.
func timeOf(event *corev1.Event) time.Time {
	switch {
	case event.Series != nil && event.Series.LastObservedTime.After(event.EventTime.Time):
		return event.Series.LastObservedTime.Time
	case !event.EventTime.IsZero():
		return event.EventTime.Time
	case !event.LastTimestamp.IsZero():
		return event.LastTimestamp.Time
	}
	return event.CreationTimestamp.Time
}

// parseEvent gives no report and no error for a probe that merely failed.
func parseEvent(event *corev1.Event) ([]report, error) {
	if len(event.Message) > maxMessage {
		return nil, errors.New("the message is too long")
	}
	own := report{pod: event.InvolvedObject.Name, uid: event.InvolvedObject.UID, versionedRole: versionedRole{At: timeOf(event).UnixMicro()}}
	own.versionedRole.Seq, _ = strconv.ParseUint(event.ResourceVersion, 10, 64) // zero only loses a tie
	if event.Reason == reasonAgent {
		return parseAgent(event.Message, own)
	}
	message, found := firstObject(event.Message)
	var outcome, role string
	switch {
	case !found && event.Reason == reasonKubelet && !strings.Contains(event.Message, `"event"`):
		return nil, nil
	case !found || json.Unmarshal(message.Event, &outcome) != nil:
		return nil, errors.New(`it holds no JSON object with an "event"`)
	case outcome != "Success" && outcome != "roleChanged":
		return nil, nil
	case message.Role != nil && (message.Role[0] != '"' || json.Unmarshal(message.Role, &role) != nil):
		return nil, errors.New(`its "role" is not a string`)
	}
	role = strings.TrimSpace(role)
	if strings.HasPrefix(role, "{") {
		return parseSnapshot(role, own.versionedRole)
	}
	var err error
	if own.versionedRole.Role, err = roleName(role); err != nil {
		return nil, err
	}
	return []report{own}, nil
}

type directMessage struct {
	Event json.RawMessage `json:"event"`
	Role  json.RawMessage `json:"role"`
}

// firstObject tries a decoder at each brace from the left, since any text may surround the report.
func firstObject(text string) (directMessage, bool) {
	for tries := 0; tries < 64; tries++ {
		at := strings.IndexByte(text, '{')
		if at < 0 {
			break
		}
		var message directMessage
		if json.NewDecoder(strings.NewReader(text[at:])).Decode(&message) == nil && message.Event != nil {
			return message, true
		}
		text = text[at+1:]
	}
	return directMessage{}, false
}

// roleName refuses what no label could hold, so that garbage strips no label.
func roleName(text string) (string, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "null" || len(text) > 63 || strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
		return "", fmt.Errorf("%.40q is not a role's name", text)
	}
	return text, nil
}

func parseSnapshot(text string, base versionedRole) ([]report, error) {
	var snapshot struct {
		Term  json.RawMessage
		Pairs []struct {
			PodName, RoleName string
			PodUID            types.UID
		} `json:"PodRoleNamePairs"`
	}
	if err := json.Unmarshal([]byte(text), &snapshot); err != nil || len(snapshot.Pairs) == 0 {
		return nil, errors.New("its snapshot is not JSON that names pods and roles")
	}
	if term := strings.Trim(string(snapshot.Term), `"`); term != "" {
		versioned, ok := parseVersion(term)
		if !ok {
			return nil, fmt.Errorf("the term %.40q is neither a number nor a time", term)
		}
		base.Clock, base.Number = versioned.Clock, versioned.Number
		if versioned.Clock == byTime {
			base.At = versioned.At
		}
	}
	var reports []report
	for _, pair := range snapshot.Pairs {
		var err error
		if base.Role, err = roleName(pair.RoleName); err != nil {
			return nil, err
		}
		reports = append(reports, report{pair.PodName, pair.PodUID, base})
	}
	return reports, nil
}

func parseAgent(text string, own report) ([]report, error) {
	var message struct {
		Probe  string `json:"probe"`
		Code   int    `json:"code"`
		Output string `json:"output"`
	}
	if err := json.Unmarshal([]byte(text), &message); err != nil || message.Probe == "" {
		return nil, errors.New("it is not the JSON of a kbagent probe")
	}
	if message.Code != 0 {
		return nil, nil
	}
	output, err := base64.StdEncoding.DecodeString(message.Output)
	if err != nil {
		return nil, errors.New("its output is not base64")
	}
	words := strings.Fields(string(output))
	if len(words) > 2 {
		return nil, errors.New("its output has more than a role and a version")
	}
	if len(words) == 2 {
		if own.versionedRole.Number, err = strconv.ParseUint(words[1], 10, 64); err != nil {
			return nil, fmt.Errorf("the version %.40q is not a number", words[1])
		}
		own.versionedRole.Clock = byAuthority
	}
	if len(words) > 0 {
		if own.versionedRole.Role, err = roleName(words[0]); err != nil {
			return nil, err
		}
	}
	return []report{own}, nil
}

const (
	directMarker = "role.kubeblocks.io/event-handled"
	agentMarker  = "kubeblocks.io/event-handled"
)

// marker gives the annotation that says an Event has been handled at its present count.
func marker(event *corev1.Event) (key, value string) {
	if event.Reason == reasonAgent {
		return agentMarker, fmt.Sprint(event.Count)
	}
	return directMarker, fmt.Sprint("count-", event.Count)
}

func isHandled(event *corev1.Event) bool {
	count := fmt.Sprint(event.Count)
	return event.Annotations[agentMarker] == count || event.Annotations[directMarker] == "count-"+count
}
