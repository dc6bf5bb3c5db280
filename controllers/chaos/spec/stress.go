package spec

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Stress is the spec of a StressChaos.
type Stress struct {
	Common
	ContainerNames    []string `json:"containerNames,omitempty"`
	StressngStressors string   `json:"stressngStressors,omitempty"`
	Stressors         struct {
		CPU *struct {
			Workers int      `json:"workers"`
			Load    *int     `json:"load,omitempty"`
			Options []string `json:"options,omitempty"`
		} `json:"cpu,omitempty"`
		Memory *struct {
			Workers     int      `json:"workers"`
			Size        string   `json:"size,omitempty"`
			OOMScoreAdj int      `json:"oomScoreAdj,omitempty"`
			Options     []string `json:"options,omitempty"`
		} `json:"memory,omitempty"`
	} `json:"stressors,omitzero"`
}

var memorySize = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$`)

func (s *Stress) check() error {
	if s.StressngStressors != "" {
		return nil
	}
	_, err := s.Arguments()
	return under("stressors", err)
}

// Arguments gives the stressors as arguments for stress-ng.
func (s *Stress) Arguments() ([]string, error) {
	var words []string
	var err error
	workers := func(path, flag string, count int, options []string) {
		if count < 1 || count > 8192 {
			err = cmp.Or(err, invalid(path+".workers", "%d is not from 1 to 8192", count))
		}
		words = append(append(words, flag, fmt.Sprint(count)), strings.Fields(strings.Join(options, " "))...)
	}
	if cpu := s.Stressors.CPU; cpu != nil {
		if cpu.Load != nil {
			_, err = percent("cpu.load", fmt.Sprint(*cpu.Load))
			words = append(words, "--cpu-load", fmt.Sprint(*cpu.Load))
		}
		workers("cpu", "--cpu", cpu.Workers, cpu.Options)
	}
	if memory := s.Stressors.Memory; memory != nil {
		if memory.Size != "" {
			size, sizeErr := vmBytes(memory.Size)
			words, err = append(words, "--vm-bytes", size), cmp.Or(err, sizeErr)
		}
		if memory.OOMScoreAdj < -1000 || memory.OOMScoreAdj > 1000 {
			err = cmp.Or(err, invalid("memory.oomScoreAdj", "%d is not from -1000 to 1000", memory.OOMScoreAdj))
		}
		words = append(words, "--vm-keep", "--vm-populate", "--vm-hang", "0")
		workers("memory", "--vm", memory.Workers, memory.Options)
	}
	if len(words) == 0 {
		return nil, errors.New("it needs cpu or memory")
	}
	return words, err
}

func vmBytes(size string) (string, error) {
	if number, isPercent := strings.CutSuffix(size, "%"); isPercent {
		_, err := percent("memory.size", number)
		return size, err
	}
	parts := memorySize.FindStringSubmatch(size)
	if parts == nil {
		return "", invalid("memory.size", "%q is not a size: write one such as 256MB or 25%%", size)
	}
	bytes, _ := strconv.ParseFloat(parts[1], 64)
	step := 1000.0
	if parts[3] != "" {
		step = 1024
	}
	for range strings.Index(" kmgt", strings.ToLower(parts[2])) {
		bytes *= step
	}
	return fmt.Sprintf("%.0f", bytes), nil
}
