package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

var (
	// ErrTargetReplaced means that the operation's target is gone, or is another object of the same name.
	ErrTargetReplaced = errors.New("is not the object that the operation was planned for")
	// ErrJournalEdited means that the stored plan is not what the stored command asks for.
	ErrJournalEdited = errors.New("its journal has been edited")
)

// Reviewer says, from live state, what continuing a journal would do, or why it must not be continued.
type Reviewer func(ctx context.Context, journal *Journal) (state.Plan, error)

// SetReviewer replaces the general review for a kind.
func (m *Runner) SetReviewer(kind string, review Reviewer) { m.reviewers[kind] = review }

// Consent is a field of a stored plan that accepts a loss, and the flag that sets it.
type Consent struct{ Field, Flag string }

// SetConsent is for a kind whose handler decides afresh what is lost. Only the first entry after
// the user's answer gets the consent, since later something else may be at stake.
func (m *Runner) SetConsent(kind string, consent Consent) { m.consents[kind] = consent }

// continuedPlan is the stored plan less any consent to a loss.
func (m *Runner) continuedPlan(journal *Journal) (plan json.RawMessage, hadConsent bool) {
	consent, asks := m.consents[journal.Kind]
	var fields map[string]json.RawMessage
	if !asks || json.Unmarshal(journal.Plan, &fields) != nil {
		return journal.Plan, false
	}
	before := len(fields)
	// The handler's decoder ignores case.
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return strings.EqualFold(name, consent.Field) })
	plan, _ = json.Marshal(fields) // it was decoded just now
	return plan, len(fields) < before
}

// Review says what continuing a journal would really do, whatever its command says.
func (m *Runner) Review(ctx context.Context, journal *Journal) (plan state.Plan, err error) {
	if review := m.reviewers[journal.Kind]; review != nil {
		return review(ctx, journal)
	}
	stored, hadConsent := m.continuedPlan(journal)
	if hadConsent {
		plan.Warnings = []string{fmt.Sprintf("%s does not carry over, so nothing is given up. To accept a loss, run %s again.", m.consents[journal.Kind].Flag, journal.RerunHint())}
	}
	var fields any
	if err := json.Unmarshal(stored, &fields); err != nil {
		return plan, fmt.Errorf("its stored plan is damaged: %w", err)
	}
	plan.Table = append([][]string{{"STORED PLAN", ""}}, planRows("", fields)...)
	return plan, m.checkTarget(ctx, journal)
}

// checkTarget passes over drills, which go on only to undo their own fault.
func (m *Runner) checkTarget(ctx context.Context, journal *Journal) error {
	target := journal.Target
	if journal.TargetUID == "" || journal.System == state.SystemChaos || m.Client == nil {
		return nil
	}
	live, err := m.Client.Metadata.Resource(kube.ResourceOf(target.Kind)).Namespace(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return fmt.Errorf("cannot read %s: %w", target, err)
	case err != nil || live.UID != journal.TargetUID:
		return fmt.Errorf("%s %w", target, ErrTargetReplaced)
	}
	return nil
}

// planRows gives a row for each field, and for each item of a list of objects.
func planRows(name string, value any) (rows [][]string) {
	switch value := value.(type) {
	case map[string]any:
		for _, field := range slices.Sorted(maps.Keys(value)) {
			rows = append(rows, planRows(strings.TrimPrefix(name+"."+field, "."), value[field])...)
		}
		return rows
	case []any:
		if slices.ContainsFunc(value, func(item any) bool { _, isObject := item.(map[string]any); return isObject }) {
			for _, item := range value {
				rows = append(rows, []string{name, compact(item)})
			}
			return rows
		}
	}
	return [][]string{{name, compact(value)}}
}

var longID = regexp.MustCompile(`\b([0-9a-f]{8})[0-9a-f]{32}\b`)

func compact(value any) string {
	text, _ := json.Marshal(value) // it was decoded just now
	plain := strings.NewReplacer(`":`, " ", `"`, "", ",", ", ", "{", "", "}", "").Replace(string(text))
	return state.Shorten(longID.ReplaceAllString(plain, "$1"), 200)
}
