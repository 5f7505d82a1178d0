// What happens when a finding's page loads.

document.querySelectorAll(".command").forEach(addButtons);
