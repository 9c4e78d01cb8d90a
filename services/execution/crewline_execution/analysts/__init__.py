"""What agents do outside a delivery: the psychologist, anamnesis, and AppSec on request."""
