package snapshot

import (
	"fmt"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/agentcard"
)

// notes collects what the operator should hear of a card.
type notes struct {
	findings []agentcard.Finding
}

func (n *notes) warn(field, format string, args ...any) {
	n.findings = append(n.findings, agentcard.Finding{Level: agentcard.Warning, Field: field, Message: fmt.Sprintf(format, args...)})
}

func (n *notes) log(logger *zap.Logger, card *a2apb.AgentCard) {
	var repairs []string
	for _, f := range n.findings {
		if f.Level == agentcard.Repair {
			repairs = append(repairs, f.String())
		} else {
			logger.Warn("card warning", zap.String("field", f.Field), zap.String("warning", f.Message))
		}
	}
	logger.Info("card loaded", zap.String("card", card.GetName()), zap.String("version", card.GetVersion()), zap.Strings("repairs", repairs))
}
