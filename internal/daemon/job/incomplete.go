package job

import (
	"slices"

	"dsfs/internal/common/ctl"
)

// checkInputs fails if a dataset that a granted job only reads is an incomplete file.
func (j *job) checkInputs() error {
	inputs := slices.Clone(j.spec.SHR)
	for i, dd := range j.spec.DDs {
		if j.datasets[i] != "" && !dd.On("").Exclusive() {
			inputs = append(inputs, ctl.Text(j.datasets[i]))
		}
	}
	return j.m.checkComplete(inputs, j.exclusive)
}

// checkComplete passes over an input that is also written, since the job may mend it.
func (m *Manager) checkComplete(inputs []ctl.Text, written []string) error {
	for _, name := range inputs {
		if err := m.Files.CheckComplete(string(name)); err != nil && !slices.Contains(written, string(name)) {
			return err
		}
	}
	return nil
}
