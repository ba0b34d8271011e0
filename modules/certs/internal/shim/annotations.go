package shim

import (
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
)

func list(text string) (values []string) {
	for value := range strings.SplitSeq(text, ",") {
		if value = strings.TrimSpace(value); value != "" {
			values = append(values, value)
		}
	}
	return values
}

type setter func(string) error

func text(into *string) setter {
	return func(value string) error {
		*into = value
		return nil
	}
}

func more(into *[]string) setter {
	return func(value string) error {
		*into = appendNew(*into, list(value)...)
		return nil
	}
}

func withRepeats(into *[]string) setter {
	return func(value string) error {
		*into = append(*into, list(value)...)
		return nil
	}
}

func quoted(into *[]string) setter {
	return func(value string) (err error) {
		if value != "" {
			*into, err = csv.NewReader(strings.NewReader(value)).Read()
		}
		return err
	}
}

func duration(into *api.Duration) setter {
	return func(value string) error {
		d, err := time.ParseDuration(value)
		*into = api.Duration(d.String())
		return err
	}
}

func number(into **int32) setter {
	return func(value string) error {
		n, err := strconv.ParseInt(value, 10, 32)
		*into = new(int32(n))
		return err
	}
}

// translate sets the fields that annotations stand for.
func translate(annotations map[string]string, s *api.CertificateSpec) error {
	setters := map[string]setter{
		"common-name": text(&s.CommonName), "alt-names": withRepeats(&s.DNSNames), "ip-sans": more(&s.IPAddresses),
		"email-sans": more(&s.EmailAddresses), "uri-sans": more(&s.URIs),
		"subject-organizations": quoted(&s.Subject.Organizations), "subject-organizationalunits": quoted(&s.Subject.OrganizationalUnits),
		"subject-countries": quoted(&s.Subject.Countries), "subject-provinces": quoted(&s.Subject.Provinces),
		"subject-localities": quoted(&s.Subject.Localities), "subject-postalcodes": quoted(&s.Subject.PostalCodes),
		"subject-streetaddresses": quoted(&s.Subject.StreetAddresses), "subject-serialnumber": text(&s.Subject.SerialNumber),
		"duration": duration(&s.Duration), "renew-before": duration(&s.RenewBefore),
		"renew-before-percentage": number(&s.RenewBeforePercentage), "revision-history-limit": number(&s.RevisionHistoryLimit),
		"private-key-algorithm": text(&s.PrivateKey.Algorithm), "private-key-encoding": text(&s.PrivateKey.Encoding),
		"private-key-rotation-policy": text(&s.PrivateKey.RotationPolicy),
		"private-key-size": func(value string) (err error) {
			s.PrivateKey.Size, err = strconv.Atoi(value)
			return err
		},
		"usages": func(value string) error {
			s.Usages = list(value)
			return nil
		},
		"secret-template": func(value string) error {
			unknown, err := api.Decode([]byte(value), &s.SecretTemplate)
			if len(unknown) > 0 {
				return errors.New("it may hold only labels and annotations")
			}
			return err
		},
	}
	for _, name := range slices.Sorted(maps.Keys(setters)) {
		if value, has := annotations[api.Group+"/"+name]; has {
			if err := setters[name](value); err != nil {
				return fmt.Errorf("the annotation %s/%s: %w", api.Group, name, err)
			}
		}
	}
	return nil
}
